"""One way from an fx graph to dnnact's calls, wherever the graph came from."""
