# For each task of held_out.yaml, the first query that a model sent for it, knowing only the servers' names and the
# description of trunkline__search_tools. It saw no listing and no label. Not to be used for tuning.

google the release date of a library: brave web search
find a YouTube tutorial on a topic: brave video search
recent news coverage of the election: brave news search
search for photos of a landmark: brave image search
coffee shops near me: maps search places nearby
is CI green on my branch: circleci latest pipeline status branch
tests that fail intermittently in CI: circleci find flaky tests
kick off a CircleCI build for a branch: circleci run trigger pipeline
download the binaries that a CI job built: circleci list job artifacts
revert a bad deployment to the previous version: circleci rollback deployment
which tests failed in the last CircleCI run: circleci get job test results failed
spot oversized CI machines that waste CPU: circleci underused resource classes usage
save text to a file on disk: files write file
replace a few lines in a local source file: files edit file
rename a file: files move rename file
find all *.py files under the project folder: files search files pattern
show the nested folder structure of the project: files directory tree
what is in this directory: files list directory
read several local files in one go: files read multiple files
show the last 50 lines of a log file: files read text file tail
file a bug report on GitHub: github create issue
reply on a GitHub issue: github add issue comment
squash and merge a PR: github merge pull request
approve a pull request or request changes: github pull request review approve
show the open PRs of a repo: github list pull requests
recent commit history of a GitHub repo: github list commits
find where a function is used across our GitHub org: github search code
read the README of a GitHub repo: github get file contents
check whether someone already reported this bug on GitHub: github search issues
bring my pull request up to date with main: github update pull request branch
inline feedback that reviewers left on my PR: github get pull request review comments
github new feature branch off main: github create branch
discover popular open source repos for a topic: github search repositories
open an MR on GitLab: gitlab create merge request
view a source file hosted on GitLab: gitlab get file contents
find a GitLab repo by name: gitlab search repositories projects
branch off master in GitLab: gitlab create branch
commit a batch of files to GitLab: gitlab push commit multiple files
look up a CRM contact by email address: hubspot search contacts email
change the stage of a HubSpot deal: hubspot update deal object
link a contact to a company in HubSpot: hubspot create association
add a custom field to HubSpot contacts: hubspot create property
schedule a follow-up task for a lead in HubSpot: hubspot create task engagement
what automations are set up in HubSpot: hubspot list workflows
page through all companies in HubSpot: hubspot list objects companies
fetch HubSpot deals given their ids: hubspot batch read objects deals
edit the text of an existing HubSpot note: hubspot update note engagement
what street address is at this lat/long: maps reverse geocode
how long it takes to drive from each warehouse to each store: maps distance matrix
height above sea level of a location: maps elevation
opening hours and phone number of a restaurant: maps place details
walking directions to the station: maps directions walking
store a new person in long-term memory: memory create entities
recall what I know about a topic from memory: memory search nodes knowledge graph
record that two entities are related: memory create relations
remove an outdated fact from the knowledge graph: memory delete observations
write a new doc in Notion: notion create page
read the full text of a Notion page: notion get page content markdown block children
leave a comment on a Notion page: notion create comment page
set the status property of a Notion task to done: notion update page properties
put a Notion page under a different parent: notion move page
remove a paragraph from a Notion page: notion delete block
get the schema of a Notion database: notion retrieve database schema data source
rewrite the body of a Notion page: notion update replace page content markdown
get Notion database entries sorted by due date: notion query database data source sort
tick a to-do block in Notion: notion update block to-do checked
capture an image of the web page: playwright browser take screenshot
enter text in the search box on the page: playwright browser type text
complete a signup form in the browser: playwright browser fill form
choose a country from a dropdown menu: playwright browser select option dropdown
see which API calls the page made: playwright browser network requests
run some JS in the page to read a DOM value: playwright browser evaluate javascript
wait until the loading message is gone: playwright browser wait for text
switch to another tab: playwright browser tabs select
attach a PDF to a file input on a website: playwright browser file upload
mouse over a menu to reveal its tooltip: playwright browser hover
browser back button: playwright browser navigate back
inspect the elements on the current page: playwright browser page snapshot
'send a message to #general': slack post message channel
catch up on what was said in a Slack channel today: slack get channel history messages
answer someone in their Slack thread: slack reply thread
find the ID of a Slack channel: slack list channels
get a Slack colleague's email and timezone: slack get user profile
everyone in our Slack: slack list users
what tables and columns does the database have: supabase list tables columns
insert rows into Postgres: supabase execute sql
ship a serverless function to Supabase: supabase deploy edge function
check Supabase for missing RLS policies and security problems: supabase security advisors
look at recent Supabase auth errors in the logs: supabase get logs auth
TypeScript definitions from my database schema: supabase generate typescript types
spin up a new Supabase backend: supabase create project
promote a Supabase dev branch to prod: supabase merge branch production
which schema migrations have been applied: supabase list migrations
show my Supabase buckets: supabase list storage buckets
make a preview copy of the Supabase database to try changes on: supabase create branch
find my Supabase project id: supabase list projects
scrape every page of a documentation site: tavily crawl website
get an article at a URL as markdown: tavily extract url content markdown
in-depth report on a subject from many sources: tavily research
list all the links on a website: tavily map website urls links
