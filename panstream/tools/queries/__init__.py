"""Statistical queries, and a learner that uses nothing else. See docs/tools/learn-rule.md."""
