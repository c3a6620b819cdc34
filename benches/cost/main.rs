//! What repot costs, beside the tools that it replaces. Arguments choose cases: `cargo bench -- apply`.

mod apply;
mod controller;
mod flux;
mod meter;
mod mover;
mod workload;

use anyhow::Result;

type Case = (&'static str, fn() -> Result<()>);

const CASES: [Case; 9] = [
    ("apply", apply::beside_others),
    ("controller", controller::one_sync),
    ("flux", flux::one_sync),
    ("migration", apply::migration),
    ("syncs", || controller::many_syncs(false)),
    ("neighbours", || controller::many_syncs(true)),
    ("objects", apply::ten_times_the_objects),
    ("commits", apply::ten_times_the_commits),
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
