//! Tests of the rules and limits.
