"""`report.html`: one self-contained page on one sweep or several."""
