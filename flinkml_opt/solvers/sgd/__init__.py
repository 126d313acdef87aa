"""FlinkML's gradient descent."""
