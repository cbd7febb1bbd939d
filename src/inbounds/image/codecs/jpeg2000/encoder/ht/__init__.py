"""The HT block encoder (T.814 annex F)."""
