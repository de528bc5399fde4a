"""Output for people to read: terminal text, tables, and self-contained HTML pages."""
