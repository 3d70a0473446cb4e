//! The derive macro for typed tuples.

use proc_macro::TokenStream;
use quote::quote;
use syn::ext::IdentExt;
use syn::{Data, DeriveInput, Error, Fields, Path, parse_macro_input, parse_quote};

/// Lets a struct with named fields be emitted and received as a tuple.
///
/// A crate that depends on `squall-topology` and not on `squall` adds
/// `#[tuple(crate = squall_topology)]`.
#[proc_macro_derive(Tuple, attributes(tuple))]
pub fn derive_tuple(input: TokenStream) -> TokenStream {
    let input = parse_macro_input!(input as DeriveInput);
    expand(&input).unwrap_or_else(Error::into_compile_error).into()
}

fn expand(input: &DeriveInput) -> syn::Result<proc_macro2::TokenStream> {
    let name = &input.ident;
    let unsupported = || {
        Error::new_spanned(name, "a tuple is a struct with named fields and at most one lifetime")
    };
    let Data::Struct(data) = &input.data else { return Err(unsupported()) };
    let Fields::Named(fields) = &data.fields else { return Err(unsupported()) };
    let (lifetime, forever) =
        match (input.generics.params.len(), input.generics.lifetimes().count()) {
            (0, _) => (quote!(), quote!()),
            (1, 1) => (quote!(<'row>), quote!(<'static>)),
            _ => return Err(unsupported()),
        };

    let root = crate_path(input)?;
    let idents: Vec<_> = fields.named.iter().filter_map(|field| field.ident.as_ref()).collect();
    let names: Vec<_> = idents.iter().map(|ident| ident.unraw().to_string()).collect();
    let indexes: Vec<_> = (0..idents.len()).collect();
    let width = idents.len();
    Ok(quote! {
        impl<'row> #root::Tuple for #name #lifetime {
            const NAMES: Option<&'static [&'static str]> = {
                // Types are told apart by this address, and only a static is sure to have just one.
                static NAMES: [&str; #width] = [#(#names),*];
                Some(&NAMES)
            };

            #[inline(always)]
            fn width(&self) -> usize {
                #width
            }

            #[inline(always)]
            fn cell(&self, index: usize) -> #root::value::Cell<'_> {
                match index {
                    #(#indexes => #root::value::ToValue::cell(&self.#idents),)*
                    _ => unreachable!("a field past the tuple's width"),
                }
            }
        }

        impl #root::Record for #name #forever {
            type At<'row> = #name #lifetime;
        }

        impl<'row> #root::FromRow<'row> for #name #lifetime {
            const READS: &'static [&'static str] = &[#(#names),*];

            #[inline(always)]
            fn from_row(
                row: #root::Row<'row>,
                columns: &[usize],
            ) -> ::core::result::Result<Self, #root::Mismatch> {
                Ok(Self { #(#idents: row.field_at(columns[#indexes])?,)* })
            }
        }
    })
}

fn crate_path(input: &DeriveInput) -> syn::Result<Path> {
    let mut path = parse_quote!(::squall);
    for attribute in input.attrs.iter().filter(|attribute| attribute.path().is_ident("tuple")) {
        attribute.parse_nested_meta(|setting| {
            if !setting.path.is_ident("crate") {
                return Err(setting.error("the only setting is `crate = PATH`"));
            }
            path = setting.value()?.parse()?;
            Ok(())
        })?;
    }
    Ok(path)
}
