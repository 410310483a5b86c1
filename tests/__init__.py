"""A regular package, so that a library's stray `tests` folder in site-packages does not hide this one."""
