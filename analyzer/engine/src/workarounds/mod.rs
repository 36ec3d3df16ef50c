//! Every patch on DataFusion and Ballista. Review each when upgrading them: a file names its upstream issue, or has a
//! test that fails when the patch is no longer needed.

#[cfg_attr(not(feature = "ballista"), expect(dead_code))]
pub(crate) mod ballista_plans;
#[cfg(feature = "ballista")]
pub(crate) mod ballista_stages;
pub(crate) mod error_text;
pub(crate) mod filter_pushdown;
pub(crate) mod hash_join_memory;
pub(crate) mod leaf_pushdown;
pub(crate) mod memory_pools;
pub(crate) mod nested_loop_rerun;
pub(crate) mod pg_catalog;
