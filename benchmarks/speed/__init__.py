"""Speed comparisons with the peers, in process and over HTTP."""
