"""Files of rows and columns. These modules use Arrow, so they are imported only to read a table."""
