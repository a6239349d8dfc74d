//! The order of the gates between a resolved request and its backend. Calls and subscriptions pass
//! them through `Enforcer`, and `why` explains them with an implementation of its own.

use crate::policy::Effect;

/// One mode of passing the gates. No method has a default, so a new gate cannot be enforced without
/// also being explained.
pub trait Gates {
    type Error;

    /// Takes a permit from the user's share of the server, and stops a call that is already over a
    /// limit before it can cost anything.
    fn acquire_user_permit(&mut self) -> Result<(), Self::Error>;

    /// Applies the rules and the pin.
    fn authorize(&mut self) -> impl Future<Output = Result<Effect, Self::Error>> + Send;

    /// Brings the caller's listing up to date if the decision needs it. Returns whether it changed.
    fn refresh_listing(&mut self) -> impl Future<Output = Result<bool, Self::Error>> + Send;

    /// Checks the headers against the arguments, and addresses the request by its server's own name.
    fn prepare_request(&mut self) -> Result<(), Self::Error>;

    /// Checks the limits without counting, before an inspector or a person spends time on the call.
    fn check_limits(&mut self) -> impl Future<Output = Result<(), Self::Error>> + Send;

    /// Runs the inspectors. Returns whether they rewrote the arguments.
    fn inspect(&mut self) -> impl Future<Output = Result<bool, Self::Error>> + Send;

    /// Obtains a person's approval.
    fn approve(&mut self) -> impl Future<Output = Result<(), Self::Error>> + Send;

    /// Counts the call against its limits.
    fn charge(&mut self) -> impl Future<Output = Result<(), Self::Error>> + Send;
}

/// Takes a request through every gate, in order.
pub async fn admit<G: Gates>(gates: &mut G) -> Result<(), G::Error> {
    gates.acquire_user_permit()?;
    let mut effect = gates.authorize().await?;
    if gates.refresh_listing().await? {
        effect = gates.authorize().await?;
    }
    gates.prepare_request()?;
    gates.check_limits().await?;
    if gates.inspect().await? {
        effect = gates.authorize().await?;
    }
    if effect == Effect::Ask {
        gates.approve().await?;
    }
    gates.charge().await
}

#[cfg(test)]
mod tests {
    use super::*;

    /// Gates whose rules allow a call until an inspector has rewritten it, and then ask.
    #[derive(Default)]
    struct Script {
        rewrites: bool,
        refuses_at: &'static str,
        passed: Vec<&'static str>,
    }

    impl Script {
        fn pass(&mut self, gate: &'static str) -> Result<(), ()> {
            if gate == self.refuses_at {
                return Err(());
            }
            self.passed.push(gate);
            Ok(())
        }

        async fn run(mut self) -> String {
            assert_eq!(admit(&mut self).await.is_ok(), self.refuses_at.is_empty());
            self.passed.join(" ")
        }
    }

    impl Gates for Script {
        type Error = ();

        fn acquire_user_permit(&mut self) -> Result<(), ()> {
            self.pass("share")
        }

        async fn authorize(&mut self) -> Result<Effect, ()> {
            self.pass("authorize")?;
            Ok(if self.passed.contains(&"inspect") {
                Effect::Ask
            } else {
                Effect::Allow
            })
        }

        async fn refresh_listing(&mut self) -> Result<bool, ()> {
            Ok(false)
        }

        fn prepare_request(&mut self) -> Result<(), ()> {
            Ok(())
        }

        async fn check_limits(&mut self) -> Result<(), ()> {
            self.pass("limits")
        }

        async fn inspect(&mut self) -> Result<bool, ()> {
            self.pass("inspect")?;
            Ok(self.rewrites)
        }

        async fn approve(&mut self) -> Result<(), ()> {
            self.pass("approve")
        }

        async fn charge(&mut self) -> Result<(), ()> {
            self.pass("charge")
        }
    }

    #[tokio::test]
    async fn rewritten_arguments_pass_the_rules_again() {
        let plain = Script::default().run().await;
        assert_eq!(plain, "share authorize limits inspect charge");
        let rewritten = Script {
            rewrites: true,
            ..Script::default()
        };
        assert_eq!(
            rewritten.run().await,
            "share authorize limits inspect authorize approve charge"
        );
    }

    #[tokio::test]
    async fn a_call_that_is_not_approved_is_not_counted() {
        let declined = Script {
            rewrites: true,
            refuses_at: "approve",
            ..Script::default()
        };
        assert!(!declined.run().await.contains("charge"));
    }
}
