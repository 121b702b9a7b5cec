"""Plans for lists: what their surveys cost, and how their entries are judged."""
