"""The HTTP server: metrics, the status page, the API and the probes."""
