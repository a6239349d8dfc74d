//! The clients whose files are understood: where each keeps its servers, and how its file is
//! recognised.

use std::path::{Path, PathBuf};

use strum::{Display, EnumString, VariantNames};

use crate::config::parse::Environment;

/// An MCP client application.
#[derive(Clone, Copy, Debug, PartialEq, Eq, clap::ValueEnum, EnumString, Display, VariantNames)]
#[strum(serialize_all = "kebab-case")]
pub enum ClientApp {
    #[value(alias = "claude")]
    ClaudeCode,
    ClaudeDesktop,
    Codex,
    Cursor,
    #[value(alias = "gemini-cli")]
    Gemini,
    #[value(name = "vscode", alias = "vs-code", alias = "code")]
    #[strum(serialize = "vscode")]
    VsCode,
    Windsurf,
}

impl ClientApp {
    pub fn title(self) -> &'static str {
        match self {
            ClientApp::ClaudeCode => "Claude Code",
            ClientApp::ClaudeDesktop => "Claude Desktop",
            ClientApp::Codex => "Codex",
            ClientApp::Cursor => "Cursor",
            ClientApp::Gemini => "Gemini CLI",
            ClientApp::VsCode => "VS Code",
            ClientApp::Windsurf => "Windsurf",
        }
    }

    /// The file with the servers that this user has in every project.
    pub fn user_file(self) -> Option<PathBuf> {
        let files = self.user_files(&Environment::from_process());
        files.into_iter().next()
    }

    /// The user's files: the current one first, then those of older versions and other editions.
    pub(in crate::config) fn user_files(self, environment: &Environment) -> Vec<PathBuf> {
        let Some(home) = environment.folder("HOME") else {
            return Vec::new();
        };
        let moved = |variable, usual: PathBuf| environment.folder(variable).unwrap_or(usual);
        let applications = if cfg!(target_os = "macos") {
            home.join("Library/Application Support")
        } else {
            moved("XDG_CONFIG_HOME", home.join(".config"))
        };
        match self {
            ClientApp::ClaudeCode => vec![moved("CLAUDE_CONFIG_DIR", home).join(".claude.json")],
            ClientApp::ClaudeDesktop => {
                vec![applications.join("Claude/claude_desktop_config.json")]
            }
            ClientApp::Codex => vec![moved("CODEX_HOME", home.join(".codex")).join("config.toml")],
            ClientApp::Cursor => vec![home.join(".cursor/mcp.json")],
            ClientApp::Gemini => vec![moved("GEMINI_CLI_HOME", home).join(".gemini/settings.json")],
            ClientApp::VsCode => vec![
                applications.join("Code/User/mcp.json"),
                applications.join("Code/User/settings.json"),
                applications.join("Code - Insiders/User/mcp.json"),
            ],
            ClientApp::Windsurf => vec![
                home.join(".codeium/windsurf/mcp_config.json"),
                home.join(".codeium/mcp_config.json"),
            ],
        }
    }

    /// The path of the project's file, relative to the project's folder.
    pub(in crate::config) fn project_file(self) -> Option<&'static str> {
        match self {
            ClientApp::ClaudeCode => Some(".mcp.json"),
            ClientApp::Codex => Some(".codex/config.toml"),
            ClientApp::Cursor => Some(".cursor/mcp.json"),
            ClientApp::Gemini => Some(".gemini/settings.json"),
            ClientApp::VsCode => Some(".vscode/mcp.json"),
            ClientApp::ClaudeDesktop | ClientApp::Windsurf => None,
        }
    }

    /// The client that keeps `mcpServers` in a file of this name.
    pub(in crate::config) fn of_file(path: &Path) -> Option<ClientApp> {
        match path.file_name()?.to_str()? {
            ".mcp.json" | ".claude.json" => Some(ClientApp::ClaudeCode),
            "claude_desktop_config.json" => Some(ClientApp::ClaudeDesktop),
            "mcp_config.json" => Some(ClientApp::Windsurf),
            "settings.json" => Some(ClientApp::Gemini),
            _ if path.parent()?.ends_with(".cursor") => Some(ClientApp::Cursor),
            _ => None,
        }
    }
}
