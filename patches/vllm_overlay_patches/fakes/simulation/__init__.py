"""vLLM's real engine core plays a history of requests, over a model that knows when it is misled."""
