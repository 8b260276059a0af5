"""A folder for each part of the course, and in it a file or a package for each lesson."""
