import { getToken, storeTokenFromAddress } from "./token.js";

storeTokenFromAddress();
const ui = SwaggerUIBundle({
  url: "openapi.json",
  dom_id: "#docs",
  // Without a validator, Swagger UI asks nothing of its makers' site.
  validatorUrl: null,
  onComplete: () => getToken() && ui.preauthorizeApiKey("HTTPBearer", getToken()),
});
