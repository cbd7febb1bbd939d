"""The HT block encoder (T.814 annex F): the cleanup pass, and the SigProp and MagRef passes."""
