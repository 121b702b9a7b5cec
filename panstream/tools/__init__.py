"""Tools that run beside the daemon, and that it never imports."""
