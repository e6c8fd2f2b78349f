"""Facts and tables for a terminal, a notebook or a spreadsheet. A name is text wherever it goes."""
