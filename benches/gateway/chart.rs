//! Draws the main table: the gateway's CPU time as a share of the peer's.

use maud::html;

use crate::measure::Figures;
use crate::rows::Row;

const LEFT: f64 = 290.0;
/// The length of a bar of 100%.
const FULL: f64 = 480.0;
const TOP: f64 = 56.0;
const LINE: f64 = 24.0;
const BAR: f64 = 16.0;

/// Rows that the peer cannot do are left out.
pub fn draw(measured: &[(&Row, Figures)]) -> String {
    let bars: Vec<_> = measured
        .iter()
        .filter_map(|(row, figures)| Some((row.title, figures.share_of_peer()?)))
        .collect();
    let bottom = TOP + LINE * bars.len() as f64;
    let (width, height, half) = (LEFT + FULL + 30.0, bottom + 12.0, LEFT + FULL / 2.0);
    let chart = html! {
        svg xmlns="http://www.w3.org/2000/svg" width=(width) height=(height) font-family="sans-serif" font-size="13" {
            rect width=(width) height=(height) fill="white" {}
            text x="12" y="22" font-size="15" font-weight="bold" {
                "Trunkline's CPU time for each answer, as a share of mcp-proxy's"
            }
            @for (index, (title, share)) in bars.iter().enumerate() {
                @let (y, length) = (TOP + LINE * index as f64, (FULL * share.min(1.0)).round());
                text x=(LEFT - 10.0) y=(y + 13.0) text-anchor="end" { (title.replace('`', "")) }
                rect x=(LEFT) y=(y) width=(FULL) height=(BAR) fill="#e3e6ea" {}
                rect x=(LEFT) y=(y) width=(length) height=(BAR) fill="#1f6feb" {}
                text x=(LEFT + length + 6.0) y=(y + 13.0) { (format!("{:.0}%", share * 100.0)) }
            }
            line x1=(half) x2=(half) y1=(TOP - 6.0) y2=(bottom) stroke="#444" stroke-dasharray="4 3" {}
            text x=(half) y=(TOP - 10.0) text-anchor="middle" { "the goal: half" }
            text x=(LEFT + FULL) y=(TOP - 10.0) text-anchor="end" { "mcp-proxy" }
        }
    };
    chart.into_string().replace("><text", ">\n<text") + "\n"
}
