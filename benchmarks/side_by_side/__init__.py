"""kshot, EasyFSL and a loop tuned by hand, in turn, on the same work."""
