"""The only code that knows the order of the steps. One module per public function."""
