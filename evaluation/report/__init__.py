"""report.html: one offline page from which to decide whether to ship."""
