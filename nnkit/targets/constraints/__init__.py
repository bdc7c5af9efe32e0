"""Which operators each runtime takes, by the checks in its source."""
