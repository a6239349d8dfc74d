//! Results as Markdown tables: printed as they are measured, and put into the manual on request.

use std::fs;
use std::path::{Path, PathBuf};

use crate::Result;
use crate::measure::Costs;

pub struct Table {
    /// Names the table's place in the manual.
    section: &'static str,
    text: String,
}

impl Table {
    /// The first column holds words, and the others figures.
    pub fn new(section: &'static str, columns: &[&str]) -> Self {
        let rule = "--:|".repeat(columns.len() - 1);
        let text = format!("| {} |\n|---|{rule}\n", columns.join(" | "));
        print!("\n{text}");
        Self { section, text }
    }

    pub fn row(&mut self, cells: &[impl AsRef<str>]) {
        let cells: Vec<_> = cells.iter().map(AsRef::as_ref).collect();
        self.add(&format!("| {} |\n", cells.join(" | ")));
    }

    /// A sentence under the last row.
    pub fn note(&mut self, sentence: &str) {
        self.add(&format!("\n{sentence}\n"));
    }

    fn add(&mut self, text: &str) {
        print!("{text}");
        self.text.push_str(text);
    }

    /// Replaces what stands between the section's two marks in the manual.
    pub fn publish(&self) -> Result<()> {
        let path = in_docs("performance.md");
        let page = fs::read_to_string(&path)?;
        let start = format!("<!-- {} -->\n", self.section);
        let end = format!("<!-- end of {} -->", self.section);
        let missing = || format!("{} lacks the marks of {}", path.display(), self.section);
        let (before, rest) = page.split_once(&start).ok_or_else(missing)?;
        let (_, after) = rest.split_once(&end).ok_or_else(missing)?;
        let page = format!("{before}{start}\n{}\n{end}{after}", self.text);
        Ok(fs::write(path, page)?)
    }
}

pub fn in_docs(name: &str) -> PathBuf {
    Path::new(env!("CARGO_MANIFEST_DIR"))
        .join("docs")
        .join(name)
}

pub fn cell(costs: &Costs) -> String {
    format!("{:.1} ({:.0}–{:.0})", costs.median, costs.least, costs.most)
}

pub fn verdict(figure: f64, target: f64) -> &'static str {
    if figure <= target {
        "met"
    } else {
        "**missed**"
    }
}
