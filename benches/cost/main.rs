//! What repot costs, beside the tools that it replaces. Arguments choose cases: `cargo bench -- apply`.

mod apply;
mod controller;
mod fleet;
mod flux;
mod meter;
mod mover;
mod repository;
mod sets;
mod stand;
mod workload;

use anyhow::Result;

use self::fleet::Layout;

type Case = (&'static str, fn() -> Result<()>);

const CASES: [Case; 12] = [
    ("apply", apply::beside_others),
    ("controller", || stand::with_stand(controller::one_sync)),
    ("flux", flux::one_sync),
    ("migration", sets::larger_volumes),
    ("replicas", sets::new_selector),
    ("sets", sets::crowded_namespace),
    ("syncs", || {
        fleet::ten_times_the_syncs(Layout::NamespaceEach)
    }),
    ("neighbours", || {
        fleet::ten_times_the_syncs(Layout::OneNamespace)
    }),
    ("fleet", flux::thousand_syncs),
    ("repository", repository::ten_times_the_size),
    ("objects", apply::ten_times_the_objects),
    ("mover", mover::beside_rsync),
];

fn main() -> Result<()> {
    let chosen: Vec<_> = std::env::args()
        .skip(1)
        .filter(|it| !it.starts_with('-'))
        .collect();
    for (name, case) in CASES
        .iter()
        .filter(|(name, _)| chosen.is_empty() || chosen.iter().any(|it| it == name))
    {
        println!("{name}");
        case()?;
    }
    Ok(())
}
