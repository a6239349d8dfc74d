"""Published servers that make up a large catalog. They list their tools offline, with dummy credentials."""

from pathlib import Path

from harness.paths import npm_program
from harness.process import Json


def _entry(program: str, *args: str | Path, **env: str) -> Json:
    return {"command": npm_program(program), "args": args, "env": env}


def published_servers(folder: Path) -> Json:
    """Their entries in `mcpServers`. The file server is given `folder`."""
    return {
        "brave": _entry("brave-search-mcp-server", BRAVE_API_KEY="dummy"),
        "circleci": _entry("mcp-server-circleci", CIRCLECI_TOKEN="dummy", DISABLE_TELEMETRY="true"),
        "files": _entry("mcp-server-filesystem", folder),
        "github": _entry("mcp-server-github", GITHUB_PERSONAL_ACCESS_TOKEN="dummy"),
        "gitlab": _entry("mcp-server-gitlab", GITLAB_PERSONAL_ACCESS_TOKEN="dummy"),
        "hubspot": _entry("mcp-hubspot", PRIVATE_APP_ACCESS_TOKEN="dummy"),
        "maps": _entry("mcp-server-google-maps", GOOGLE_MAPS_API_KEY="dummy"),
        "memory": _entry("mcp-server-memory"),
        "notion": _entry("notion-mcp-server", NOTION_TOKEN="dummy"),
        "playwright": _entry("playwright-mcp"),
        "slack": _entry("mcp-server-slack", SLACK_BOT_TOKEN="dummy", SLACK_TEAM_ID="dummy"),
        # Its `docs` group is left out, since listing that fetches a schema.
        "supabase": _entry(
            "mcp-server-supabase",
            "--features=account,branching,database,debugging,development,functions,storage",
            SUPABASE_ACCESS_TOKEN="dummy",
        ),
        "tavily": _entry("tavily-mcp", TAVILY_API_KEY="dummy"),
    }
