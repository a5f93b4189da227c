"""Work that runs many audits: the check, the replication and the film-critic study."""
