"""Where the service keeps what it is told: SQLite for one machine, Redis for several replicas."""
