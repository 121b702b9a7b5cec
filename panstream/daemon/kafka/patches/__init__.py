"""Every use of the private parts of aiokafka and asyncio."""
