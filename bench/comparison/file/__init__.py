"""The row of tables in a file, in which Tote is compared with itself."""
