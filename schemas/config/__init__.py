"""The config's sections, and the checks that they agree. `schemas.config_file` reads one."""
