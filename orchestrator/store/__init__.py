"""Records in SQL, and content in blobs."""
