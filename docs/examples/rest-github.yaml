# A repository's issues and their comments. The Link header is followed without any option.
#   levada run rest-github.yaml -p api=https://api.github.com -p owner=OWNER -p repo=REPO
steps:
  - name: github
    read: rest
    base_url: ${api}/repos/${owner}/${repo}
    auth: {type: bearer, token: "${env:GITHUB_TOKEN}"}
    query: {per_page: 100}
    concurrency: 1  # GitHub asks for requests one at a time.
    keys: [id]
    endpoints:
      - table: issues
        url: /issues
        query: {state: all}
        incremental: {field: updated_at, param: since}
      - table: comments
        for_each: issues
        url: /issues/{number}/comments
  - write: sql
    url: sqlite:///github.db
    mode: upsert
