//! Many users, no two of whom are shown the same tools.

use std::collections::HashMap;
use std::net::SocketAddr;

use bytes::Bytes;
use futures_util::future::try_join_all;
use serde::Deserialize;
use serde_json::value::RawValue;
use serde_json::{Value, json};

use super::calls::{CLIENTS, USERS, key, keys};
use super::scene::{Job, Scene, job, one_at_a_time, repeat};
use crate::Result;
use crate::backend::varied::PERSONAL;
use crate::check::{Checker, Expected, excerpt, require};
use crate::era::Era;
use crate::load::{self, Connection};
use crate::work::{self, Work};

const SERVERS: usize = 20;
/// A user is in one group for each decimal digit of their number.
const DIGITS: u32 = 4;
/// Comes after every other user, and is in no group.
const UNRULED: usize = 99_999;

/// The place and the value of each digit.
fn digits(user: usize) -> impl Iterator<Item = (u32, usize)> {
    (0..DIGITS).map(move |place| (place, user / 10usize.pow(place) % 10))
}

fn group((place, digit): (u32, usize)) -> String {
    format!("{place}{digit}")
}

/// Adds `users`, and for each group a rule that hides what `hidden_from` gives.
pub fn add_users(settings: &mut Value, users: usize, hidden_from: fn((u32, usize)) -> String) {
    let entry = |user: usize| {
        let groups: Vec<_> = digits(user).map(group).collect();
        json!({ "user": format!("u{user}"), "key": key(user), "groups": groups })
    };
    let unruled = json!({ "user": "unruled", "key": key(UNRULED) });
    settings["auth"]["keys"] = (0..users).map(entry).chain([unruled]).collect();
    let all = (0..DIGITS).flat_map(|place| (0..10).map(move |digit| (place, digit)));
    let rule = |digit| json!({ "hide": hidden_from(digit), "groups": [group(digit)] });
    settings["policy"]["rules"] = all.map(rule).collect();
}

fn hidden_from((place, digit): (u32, usize)) -> String {
    format!("server{place}__tool_4{digit}")
}

async fn start(scene: &mut Scene) -> Result<SocketAddr> {
    let (mut settings, servers) = (json!({}), (0..SERVERS).map(work::server_name));
    scene.add_servers(&mut settings, Era::Modern, &servers.collect::<Vec<_>>());
    add_users(&mut settings, USERS * scene.times, hidden_from);
    scene.serve(settings).await
}

/// Asks for lists, and holds each against the whole one less what the rules hide.
struct Lister {
    connection: Connection,
    /// The whole reply, cut after each tool.
    pieces: Vec<Bytes>,
    places: HashMap<String, usize>,
}

#[derive(Deserialize)]
struct Reply<'a> {
    #[serde(borrow)]
    result: Listed<'a>,
}

#[derive(Deserialize)]
struct Listed<'a> {
    #[serde(borrow)]
    tools: Vec<&'a RawValue>,
}

impl Lister {
    async fn open(address: SocketAddr, servers: usize) -> Result<Self> {
        let mut connection = Connection::open(address, "/mcp").await?;
        connection.bear(&key(UNRULED))?;
        let whole = connection.list_tools().await?;
        Checker::new(Expected::MergedTools(servers), Era::Modern, String::new())
            .check(1, false, &whole)?;
        let (mut pieces, mut places, mut start) = (Vec::new(), HashMap::new(), 0);
        for tool in serde_json::from_slice::<Reply>(&whole)?.result.tools {
            let end = tool.get().as_ptr().addr() - whole.as_ptr().addr() + tool.get().len();
            let name = serde_json::from_str::<Value>(tool.get())?["name"].take();
            places.insert(name.as_str().unwrap_or_default().to_owned(), pieces.len());
            pieces.push(whole.slice(std::mem::replace(&mut start, end)..end));
        }
        pieces.push(whole.slice(start..));
        Ok(Self {
            connection,
            pieces,
            places,
        })
    }

    async fn list(&mut self, user: usize) -> Result<()> {
        self.connection.bear(&key(user))?;
        let reply = self.connection.list_tools().await?;
        let hidden: Vec<_> = digits(user)
            .map(|digit| self.places[&hidden_from(digit)])
            .collect();
        let mut shown = self
            .pieces
            .iter()
            .enumerate()
            .filter(|(place, _)| !hidden.contains(place));
        let rest = shown.try_fold(&reply[..], |rest, (_, piece)| rest.strip_prefix(&piece[..]));
        require(rest == Some(&[]), &format!("user {user} got a wrong list"))
    }
}

pub async fn first_lists(scene: &mut Scene) -> Result<Job> {
    let mut lister = Lister::open(start(scene).await?, SERVERS).await?;
    let mut newcomers = 0..USERS * scene.times;
    let share = newcomers.len() / scene.turns;
    job(async move |_, end| {
        let mut done = 0;
        for user in newcomers.by_ref().take(share.max(1)) {
            lister.list(user).await?;
            done += 1;
            if std::time::Instant::now() > end {
                break;
            }
        }
        require(done > 0, "there are more turns than users").map(|()| done)
    })
}

pub async fn later_lists(scene: &mut Scene) -> Result<Job> {
    let mut lister = Lister::open(start(scene).await?, SERVERS).await?;
    let users = USERS * scene.times;
    for user in 0..users {
        lister.list(user).await?;
    }
    let mut random = fastrand::Rng::with_seed(1);
    one_at_a_time(async move |_| lister.list(random.usize(..users)).await)
}

pub async fn calls(scene: &mut Scene) -> Result<Job> {
    let (address, users) = (start(scene).await?, USERS * scene.times);
    let mut callers = Vec::new();
    for index in 0..CLIENTS {
        let (server, mut connection) = (
            work::server_name(index % 2),
            Connection::open(address, "/mcp").await?,
        );
        connection.bear(&key(index))?;
        let (prefix, expected) = (format!("{server}__"), Expected::Result(Work::SmallCall));
        let client = load::Client::new(
            connection,
            index,
            Era::Modern,
            Work::SmallCall,
            server,
            &prefix,
            expected,
        );
        callers.push((client.await?, (index..users).step_by(CLIENTS).cycle()));
    }
    let ask = async |(client, users): &mut (load::Client, std::iter::Cycle<_>)| {
        client
            .connection
            .bear(&key(Iterator::next(users).unwrap_or(0)))?;
        client.ask().await
    };
    for _ in 0..users.div_ceil(CLIENTS) {
        try_join_all(callers.iter_mut().map(ask)).await?;
    }
    job(async move |_, end| {
        let runs = callers
            .iter_mut()
            .map(|caller| repeat(end, async || ask(caller).await));
        Ok(try_join_all(runs).await?.into_iter().sum())
    })
}

/// Beside 1,000 tools that all share, each user has a session with a server that lists one of their own.
pub async fn own_listings(scene: &mut Scene) -> Result<Job> {
    let (mut settings, users) = (json!({}), 100 * scene.times);
    let servers: Vec<_> = (0..SERVERS).map(work::server_name).collect();
    scene.add_servers(&mut settings, Era::Modern, &servers);
    scene.add_servers(&mut settings, Era::Legacy, &[PERSONAL.into()]);
    settings["mcpServers"][PERSONAL]["maxInstances"] = users.into();
    settings["auth"] = keys(users);
    let mut connection = Connection::open(scene.serve(settings).await?, "/mcp").await?;
    let mut owners = HashMap::new();
    let mut visit = async move |user: usize| {
        connection.bear(&key(user))?;
        let tool = format!("{PERSONAL}__small");
        let result = connection
            .call(&tool, json!({ "tag": user.to_string() }))
            .await?;
        require(
            result["content"][0]["text"] == format!("{PERSONAL} {user} done"),
            "wrong answer",
        )?;
        let reply = connection.list_tools().await?;
        let count = |text: &str| memchr::memmem::find_iter(&reply, text).count();
        let own = memchr::memmem::find(&reply, b"__own_").filter(|_| count("__own_") == 1);
        let own = own.and_then(|at| reply[at..].split(|byte| *byte == b'"').next());
        let own = own.ok_or_else(|| format!("not one tool of their own: {}", excerpt(&reply)))?;
        let is_theirs =
            *owners.entry(own.to_vec()).or_insert(user) == user && owners.len() <= users;
        require(
            is_theirs && count("__tool_49\"") == SERVERS,
            "not this user's list",
        )
    };
    for user in 0..users {
        visit(user).await?;
    }
    let mut random = fastrand::Rng::with_seed(1);
    one_at_a_time(async move |_| visit(random.usize(..users)).await)
}
