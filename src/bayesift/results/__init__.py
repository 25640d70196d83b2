"""What the public functions return: thin classes over records, summaries, views and storage."""
