//! Sets `.Release.Revision`, for which `helm template` has no flag.
//!
//! All templates of a chart and its subcharts share one `.Release`, and Helm runs the one with the
//! deepest path first. So one more template, deeper than any other, can set it for all.

use std::{fs, io::Write, path::Path};

use flate2::{Compression, write::GzEncoder};

use crate::{
    model::Finding,
    render::stage::{unwritable, write},
};

/// As deep as a tar's name allows.
const DEPTH: usize = 36;
const BLOCK: usize = 512;

/// `chart` is a staged folder or archive.
pub fn set(chart: &Path, revision: u64) -> Result<(), Finding> {
    let name = format!("templates/{}revision.yaml", "r/".repeat(DEPTH));
    let text = format!("{{{{- $_ := set .Release `Revision` {revision} -}}}}");
    if chart.is_dir() {
        return write(&chart.join(name), text);
    }
    // Two gzip streams in a row read as one, and Helm ignores the name of a tar's top folder.
    let mut first = GzEncoder::new(Vec::new(), Compression::fast());
    let entry = tar_entry(&format!("c/{name}"), &text);
    first.write_all(&entry).map_err(unwritable)?;
    let first = first.finish().map_err(unwritable)?;
    write(
        chart,
        [first, fs::read(chart).map_err(unwritable)?].concat(),
    )
}

/// A header, and a text of at most one block.
fn tar_entry(name: &str, text: &str) -> Vec<u8> {
    const CHECKSUM: usize = 148;
    let (mut entry, size) = (vec![0; 2 * BLOCK], format!("{:011o}", text.len()));
    let (mode, kind) = ((100, "0000644"), (156, "0"));
    for (at, field) in [
        (0, name),
        mode,
        (124, &size),
        (CHECKSUM, "        "),
        kind,
        (BLOCK, text),
    ] {
        entry[at..at + field.len()].copy_from_slice(field.as_bytes());
    }
    let sum: u32 = entry[..BLOCK].iter().copied().map(u32::from).sum();
    entry[CHECKSUM..CHECKSUM + 7].copy_from_slice(format!("{sum:06o}\0").as_bytes());
    entry
}
