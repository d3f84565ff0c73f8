"""Results as pages: self-contained HTML, and Markdown for a pull request."""
