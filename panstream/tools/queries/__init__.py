"""Statistical queries, and a learner that uses nothing else. See docs/learn-rule.md."""
