//! The yardstick: nginx, set up only to copy bytes.

use std::net::SocketAddr;
use std::path::{Path, PathBuf};

use crate::Result;
use crate::process::{Cores, Process, free_address};

pub fn find() -> Result<PathBuf> {
    let path = std::env::var_os("PATH").unwrap_or_default();
    let folders = std::env::split_paths(&path).chain([PathBuf::from("/usr/sbin")]);
    let found = folders
        .map(|folder| folder.join("nginx"))
        .find(|program| program.is_file());
    Ok(found
        .ok_or("nginx is neither on PATH nor in /usr/sbin (Debian: apt install nginx-light)")?)
}

pub async fn start(
    program: &Path,
    backend: SocketAddr,
    cores: Cores,
    folder: &Path,
) -> Result<(Process, SocketAddr)> {
    let address = free_address()?;
    std::fs::write(folder.join("nginx.conf"), configuration(address, backend))?;
    let arguments = ["-p", "./", "-c", "nginx.conf", "-e", "stderr"];
    let mut process = Process::start("nginx", cores.proxy, program, &arguments, folder)?;
    process.wait_until_listening(address).await?;
    Ok((process, address))
}

/// No connection is closed for its age and no body touches the disk. The default buffer of 4 KB
/// would cost a large answer hundreds of system calls.
fn configuration(address: SocketAddr, backend: SocketAddr) -> String {
    format!(
        "daemon off;
master_process off;
pid nginx.pid;
error_log stderr warn;
events {{ worker_connections 512; }}
http {{
    access_log off;
    keepalive_requests 1000000000;
    client_body_buffer_size 64k;
    client_body_temp_path nginx-temp;
    proxy_temp_path nginx-temp;
    fastcgi_temp_path nginx-temp;
    scgi_temp_path nginx-temp;
    uwsgi_temp_path nginx-temp;
    upstream backend {{
        server {backend};
        keepalive 64;
        keepalive_requests 1000000000;
    }}
    server {{
        listen {address};
        location / {{
            proxy_pass http://backend;
            proxy_http_version 1.1;
            proxy_set_header Connection \"\";
            proxy_buffering off;
            proxy_buffer_size 64k;
            proxy_buffers 4 64k;
        }}
    }}
}}
"
    )
}
