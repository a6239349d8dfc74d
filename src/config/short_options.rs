//! Finds the secrets that short options carry, apart as in `-p X` or glued as in `-pX`. One letter
//! says little, so the words before it on the command line count too.

/// Passwords, keys, tokens and `user:password`.
const OPTIONS: &[&str] = &["-p", "-P", "-k", "-t", "-a", "-u", "--user"];

/// Their own options name packages, ports and the like, up to their first operand.
const OPEN_PROGRAMS: &[&str] = &[
    "bunx", "cp", "docker", "mkdir", "npx", "pnpm", "podman", "ssh", "tee", "uv", "uvx",
];

/// Among those programs' words, these are no operand.
const SUBCOMMANDS: &[&str] = &["compose", "dlx", "exec", "run", "tool"];

/// What follows one of these is no operand either.
const TAKE_A_VALUE: &[&str] = &[
    "-e",
    "-p",
    "-u",
    "--package",
    "--from",
    "--with",
    "--directory",
];

/// After a program whose name starts so, whatever is glued to `-p` is a password.
const PASSWORD_PROGRAMS: &[&str] = &["7z", "mariadb", "mysql", "sshpass"];

/// Long options, which some programs spell with one dash.
const LONG_OPTIONS: &[&str] = &[
    "pass", "passwd", "password", "path", "plugin", "port", "prefix", "pretty", "private",
    "profile", "project", "protocol", "provider", "proxy", "public",
];

/// What the words so far mean for the next.
#[derive(Clone, Copy, Default)]
pub struct CommandLine<'t> {
    /// The last word, unless it had its value glued to it.
    pub previous: &'t str,
    is_open: bool,
    takes_password: bool,
}

impl<'t> CommandLine<'t> {
    pub fn of(program: &'t str) -> Self {
        Self::default().after(program)
    }

    pub fn after(self, word: &'t str) -> Self {
        let name = word.rsplit('/').next().unwrap_or_default();
        let is_operand = !word.starts_with('-')
            && !SUBCOMMANDS.contains(&word)
            && !TAKE_A_VALUE.contains(&self.previous);
        CommandLine {
            previous: self.glued_secret(word).map_or(word, |_| ""),
            is_open: OPEN_PROGRAMS.contains(&name) || (self.is_open && !is_operand),
            takes_password: self.takes_password
                || PASSWORD_PROGRAMS.iter().any(|one| name.starts_with(one)),
        }
    }

    /// The end of `word` that is secret, which may be all of it.
    pub fn secret(self, word: &str) -> Option<&str> {
        let is_value = !word.starts_with("--") && self.carries_secret(self.previous, word);
        is_value.then_some(word).or_else(|| self.glued_secret(word))
    }

    pub fn glued_secret(self, word: &str) -> Option<&str> {
        let (option, rest) = word.split_at_checked(2)?;
        let value = rest.strip_prefix('=').unwrap_or(rest);
        let is_password = option == "-p" && self.takes_password && !value.is_empty();
        (is_password || (!is_named_option(option, rest) && self.carries_secret(option, value)))
            .then_some(value)
    }

    fn carries_secret(self, option: &str, value: &str) -> bool {
        let password = match option {
            _ if self.is_open || !OPTIONS.contains(&option) => None,
            "-u" | "--user" => value.split_once(':').map(|(_, password)| password),
            _ => Some(value),
        };
        password.is_some_and(|password| !is_ports(password) && !value.contains("://"))
    }
}

/// Such as `-transport`, or several letters as in `-ti`.
fn is_named_option(option: &str, rest: &str) -> bool {
    let name = rest.split(['=', '-', '_']).next().unwrap_or_default();
    let is_word = !name.is_empty() && name.chars().all(|c| c.is_ascii_alphabetic());
    match option {
        "-p" | "-P" => {
            let name = format!("p{}", name.to_ascii_lowercase());
            (is_word && rest.len() <= 2) || LONG_OPTIONS.contains(&&*name)
        }
        _ => is_word && name.starts_with(char::is_lowercase),
    }
}

/// Such as `8080` or `127.0.0.1:53:53/udp`. A variable may stand for any of the numbers.
fn is_ports(value: &str) -> bool {
    let numbers = value.trim_end_matches("/tcp").trim_end_matches("/udp");
    numbers
        .split([':', '.', '-', '\0'])
        .all(|number| number.is_empty() || number.parse::<u16>().is_ok())
}
