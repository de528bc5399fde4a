"""What people read: the terminal, and self-contained HTML pages."""
