# Queries for tuning tool search, each with its right tool or the few that are equally right.
# Model-labelled: a language model wrote the queries and the labels, and no person has checked them.

find pictures of a product online: [brave__brave_image_search]
latest headlines about a company: [brave__brave_news_search, tavily__tavily_search]
look something up on the internet: [brave__brave_web_search, tavily__tavily_search]

why did my CI build fail: [circleci__get_build_failure_logs]
check my .circleci/config.yml for mistakes: [circleci__config_helper]
retry the failed CircleCI jobs: [circleci__rerun_workflow]
export CircleCI credit consumption for last month: [circleci__download_usage_api_data]

open a local file and show what is in it: [files__read_text_file, files__read_file]
make a new folder: [files__create_directory]
which files in this folder are the biggest: [files__list_directory_with_sizes]
when was this file last modified: [files__get_file_info]
load a png from disk: [files__read_media_file]

open a PR on GitHub: [github__create_pull_request]
close a GitHub issue and change its labels: [github__update_issue]
see the diff of a PR: [github__get_pull_request_files]
who has approved this pull request: [github__get_pull_request_reviews]
start a new repo on GitHub: [github__create_repository]
find a developer's GitHub account by name: [github__search_users]
commit several changed files at once to GitHub: [github__push_files]
read issue 42 on GitHub: [github__get_issue]

report a bug in our GitLab tracker: [gitlab__create_issue]
make my own copy of someone's GitLab repo: [gitlab__fork_repository]
gitlab commit a change to one file: [gitlab__create_or_update_file]

add new contacts to the CRM: [hubspot__hubspot-batch-create-objects]
log a note on a HubSpot contact: [hubspot__hubspot-create-engagement]
which fields does a HubSpot deal have: [hubspot__hubspot-list-properties]
which contacts are linked to this company in HubSpot: [hubspot__hubspot-list-associations]
URL to open a record in the HubSpot web app: [hubspot__hubspot-get-link]
which HubSpot account am I logged in to: [hubspot__hubspot-get-user-details]

latitude and longitude of a street address: [maps__maps_geocode]
driving route from the airport to the hotel: [maps__maps_directions]

remember a new fact about a person I already know: [memory__add_observations]
forget an entity: [memory__delete_entities]
dump everything stored in memory: [memory__read_graph]

find a Notion doc by its name: [notion__API-post-search]
add a paragraph to the end of a Notion page: [notion__API-patch-block-children, notion__API-update-page-markdown]
filter the rows of a Notion database: [notion__API-query-data-source]
members of the Notion workspace: [notion__API-get-users]
read the discussion on a Notion page: [notion__API-retrieve-a-comment]
add a column to a Notion database: [notion__API-update-a-data-source]

open a website in the browser: [playwright__browser_navigate]
press the submit button on the page: [playwright__browser_click]
check the page for JavaScript errors: [playwright__browser_console_messages]
accept the alert popup: [playwright__browser_handle_dialog]
set the viewport to phone size: [playwright__browser_resize]
test the site in dark mode: [playwright__browser_emulate_media]
hit Escape: [playwright__browser_press_key]

tell the team on Slack that the deploy is done: [slack__slack_post_message]
thumbs up a Slack message: [slack__slack_add_reaction]
read a whole Slack thread: [slack__slack_get_thread_replies]

run a SELECT against the database: [supabase__execute_sql]
add a column to a Supabase table: [supabase__apply_migration]
get the Supabase anon key: [supabase__get_publishable_keys]
wake up a paused Supabase project: [supabase__restore_project]
how much would another Supabase project cost: [supabase__get_cost]
is pgvector installed in Postgres: [supabase__list_extensions]
raise the upload size limit for Supabase storage: [supabase__update_storage_config]
view the source of a deployed edge function: [supabase__get_edge_function]

fetch the text of a web page: [tavily__tavily_extract]
sitemap of a domain: [tavily__tavily_map]
