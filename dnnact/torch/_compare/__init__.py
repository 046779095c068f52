"""`compare`: what each way to run a model gains and costs."""
