//! What each feature costs through its own interface, at its usual size and at ten times that.

mod calls;
mod catalogs;
mod commands;
mod dashboard;
mod questions;
mod replicas;
mod rows;
mod scene;
mod secure;
mod spills;
mod stdio;
mod users;

use std::time::{Duration, Instant};

use crate::Result;
use crate::measure::{Costs, Plan};
use crate::report::{Table, verdict};
use rows::{FEATURES, Feature};
use scene::{Job, Scene};

/// What comes before a row's name, to pick that row alone.
pub const ROW_PREFIX: &str = "features:";
/// Short turns and many keep the machine's drift out of a ratio.
const TURNS_PER_ROUND: usize = 2;
const TURNS_PER_ROUND_TIME: u32 = 12;
const PATIENCE: Duration = Duration::from_secs(300);

/// With no `filters`, all rows.
pub async fn run(filters: &[String], plan: &Plan) -> Result<Table> {
    let filters: Vec<_> = filters
        .iter()
        .map(|filter| filter.trim_start_matches(ROW_PREFIX))
        .collect();
    let is_unknown = |filter: &&&str| !FEATURES.iter().any(|row| row.name.contains(**filter));
    if let Some(filter) = filters.iter().find(is_unknown) {
        let names: Vec<_> = FEATURES.iter().map(|row| row.name).collect();
        return Err(format!(
            "no feature matches {filter:?}; they are {}",
            names.join(", ")
        )
        .into());
    }
    let columns = ["Feature", "Usual", "CPU", "Ten times", "CPU", "Target"];
    let mut table = Table::new("features", &columns);
    for feature in FEATURES {
        if filters.is_empty() || filters.iter().any(|filter| feature.name.contains(filter)) {
            let measured = tokio::time::timeout(PATIENCE, measure(feature, plan)).await;
            let measured = measured.unwrap_or_else(|_| Err("it got no answer".into()));
            let [usual, large] = measured.map_err(|error| format!("{}: {error}", feature.name))?;
            let target = feature.most_added.map(|most| {
                let added = usual
                    .added
                    .unwrap_or_default()
                    .max(large.added.unwrap_or_default());
                format!("+{most}%, {}", verdict(added, most))
            });
            table.row(&[
                feature.title,
                feature.sizes[0],
                &usual.cell(feature),
                feature.sizes[1],
                &large.cell(feature),
                &target.unwrap_or_default(),
            ]);
        }
    }
    table.note("A percentage is what the feature adds to the same work without it.");
    Ok(table)
}

/// Medians, for each piece of work.
struct Figures {
    /// In µs, like `wall`.
    cpu: f64,
    wall: f64,
    /// In percent.
    added: Option<f64>,
}

impl Figures {
    fn cell(&self, feature: &Feature) -> String {
        match self.added {
            Some(added) => format!("{} ({added:+.0}%)", time(self.cpu)),
            None if feature.is_waited_for => format!("{}, in {}", time(self.cpu), time(self.wall)),
            None => time(self.cpu),
        }
    }
}

fn time(microseconds: f64) -> String {
    match microseconds {
        ..1e3 => format!("{microseconds:.0} µs"),
        ..1e4 => format!("{:.1} ms", microseconds / 1e3),
        _ => format!("{:.0} ms", microseconds / 1e3),
    }
}

async fn measure(feature: &Feature, plan: &Plan) -> Result<[Figures; 2]> {
    Ok([
        at_size(feature, 1, plan).await?,
        at_size(feature, 10, plan).await?,
    ])
}

/// Where there is the same work without the feature, the two take turns.
async fn at_size(feature: &Feature, times: usize, plan: &Plan) -> Result<Figures> {
    // A small difference takes more turns to tell from noise.
    let turns =
        usize::from(plan.rounds) * TURNS_PER_ROUND * if feature.is_compared { 3 } else { 1 };
    let turn_time = plan.round_time / TURNS_PER_ROUND_TIME;
    let start = async |is_on| {
        let mut scene = Scene::new(plan, times, is_on, turns + 1).await?;
        let job = (feature.start)(&mut scene).await;
        let job = job.map_err(|error| scene.blame(&*error))?;
        let mut trial = Trial { job, scene };
        trial.turn(turn_time).await?;
        trial.scene.until_idle().await.map(|()| trial)
    };
    let mut with = start(true).await?;
    let mut without = match feature.is_compared {
        true => Some(start(false).await?),
        false => None,
    };
    let (mut cpus, mut walls, mut ratios) = (Vec::new(), Vec::new(), Vec::new());
    let enough = Instant::now() + 2 * turn_time * u32::try_from(turns)?;
    for turn in 0..turns {
        // One piece of work may outlast a turn many times over.
        if turn >= 3 && without.is_none() && Instant::now() > enough {
            break;
        }
        let (cpu, wall) = with.turn(turn_time).await?;
        if let Some(without) = &mut without {
            ratios.push(cpu / without.turn(turn_time).await?.0);
        }
        cpus.push(cpu);
        walls.push(wall);
    }
    Ok(Figures {
        cpu: Costs::of(cpus).median,
        wall: Costs::of(walls).median,
        added: without.map(|_| (Costs::of(ratios).median - 1.0) * 100.0),
    })
}

struct Trial {
    job: Job,
    scene: Scene,
}

impl Trial {
    /// Microseconds of CPU time and of wall time, for each piece of work.
    async fn turn(&mut self, time: Duration) -> Result<(f64, f64)> {
        let (before, began) = (self.scene.cpu_time()?, Instant::now());
        let done = self.job.run_until(&mut self.scene, began + time).await;
        let done = done.map_err(|error| self.scene.blame(&*error))?;
        let each = |time: Duration| time.as_secs_f64() * 1e6 / done as f64;
        let wall = each(began.elapsed());
        Ok((each(self.scene.cpu_time()?.since(&before)), wall))
    }
}
