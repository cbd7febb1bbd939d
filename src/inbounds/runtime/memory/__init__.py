"""Arrays on any device: allocation, copies, ragged lists and exchange with other libraries."""
