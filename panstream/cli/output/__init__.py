"""The commands that turn releases, or a config, into something to hand on."""
