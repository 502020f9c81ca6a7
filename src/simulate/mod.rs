//! A modelled gateway in virtual time.
