"""`opf study`: methods × tasks × seeds, from sweeps or tables to the table for a paper."""
