//! The requests that the catalog answers without a server: the handshakes and the lists.

use futures_util::FutureExt;
use futures_util::future::BoxFuture;

use super::{Call, Caller, Failure, Gateway, holding};
use crate::catalog::List;
use crate::protocol::{Era, Method, Object, Raw, RpcError, ServerCapabilities};

impl Gateway {
    /// The answer, unless the request is for one server.
    pub(super) fn describe<'a>(
        &'a self,
        call: &'a Call,
    ) -> Option<BoxFuture<'a, Result<Object, Failure>>> {
        Some(match call.method {
            Method::Initialize | Method::Discover => self.introduce(call).boxed(),
            Method::ListTasks => self.list_tasks(call).boxed(),
            method => self
                .list(
                    call,
                    List::ALL.into_iter().find(|list| list.method() == method)?,
                )
                .boxed(),
        })
    }

    /// A bridge with no listing has no tool through which a failure could show, so it fails here.
    async fn until_listed(&self, caller: &Caller) -> Result<(), Failure> {
        match self.servers.first() {
            Some(remote)
                if self.output.is_none()
                    && self
                        .services
                        .catalog
                        .listing(remote.id(), &caller.who)
                        .is_none_or(|listing| listing.is_sign_in) =>
            {
                let woken = self.until_bridged(caller, remote).await;
                woken.map_err(|fault| Failure::Unanswered {
                    server: remote.name().clone(),
                    fault,
                })
            }
            _ => {
                self.after_startup(caller).await;
                Ok(())
            }
        }
    }

    async fn introduce(&self, Call { caller, .. }: &Call) -> Result<Object, Failure> {
        self.until_listed(caller).await?;
        let view = self.view(caller);
        let mut result = Object::new();
        result.set(
            "capabilities",
            ServerCapabilities::of_gateway(caller.era, view.has_tasks(caller.era)),
        );
        if let Some(instructions) = view.instructions() {
            result.set("instructions", Raw::of(&instructions));
        }
        Ok(result)
    }

    async fn list(
        &self,
        Call { caller, params, .. }: &Call,
        list: List,
    ) -> Result<Object, Failure> {
        if params
            .present("cursor")
            .is_some_and(|cursor| !cursor.is("\"\""))
        {
            return Err(RpcError::invalid_params("Invalid cursor: every list is one page").into());
        }
        self.until_listed(caller).await?;
        let view = self.view(caller);
        let mut items = view.list(list, caller.era);
        if !view.keeps(list, caller.era) {
            items = holding::own_list(&caller.who.user, items)?;
        }
        let mut result = Object::new().with(list.member(), items);
        if caller.era == Era::Modern {
            result.set("ttlMs", Raw::of(&view.ttl_ms(list)));
        }
        Ok(result)
    }
}
