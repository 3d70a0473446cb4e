//! Making calls for the holder of an HTTP token, as a manager may.

use std::marker::PhantomData;
use std::sync::Arc;

use squall_protocol::access::{Hidden, Token};
use squall_protocol::manager::{Bearer, ManagerCall};
use squall_protocol::{Call, RequestId};
use squall_transport::{Connection, Replies, Sender};

use crate::{Client, Result};

/// Sent as a [`Bearer`], and answered as a `C`.
#[derive(Clone)]
struct Wrapped<C>(Bearer, PhantomData<C>);

impl<C> From<Wrapped<C>> for ManagerCall {
    fn from(wrapped: Wrapped<C>) -> Self {
        wrapped.0.into()
    }
}

impl<C: Call> Call for Wrapped<C> {
    type Service = ManagerCall;
    type Reply = C::Reply;
}

impl Client {
    /// Its calls have that token's rights, and no others.
    pub fn bearing(mut self, token: Token) -> Self {
        self.bearer = Some(Arc::new(token));
        self
    }

    /// Every call that a user of the client asks for starts here.
    pub(crate) async fn start<C: Call<Service = ManagerCall>>(
        &self,
        connection: &Connection,
        id: RequestId,
        call: C,
    ) -> Result<(Sender, Replies<C::Reply>)> {
        let Some(token) = &self.bearer else { return Ok(connection.open_as(id, call).await?) };
        let call: ManagerCall = call.into();
        let call = Hidden(postcard::to_stdvec(&call).expect("a call is plain data"));
        let bearer = Bearer { token: token.id, secret: token.secret.clone(), call };
        Ok(connection.open_as(id, Wrapped::<C>(bearer, PhantomData)).await?)
    }
}
