"""Names of the latent agents' flat TensorDict entries. Each has one shape and one dtype.

N is the batch, K the tokens of one step, V the vocabulary and Z the size of the VAE's latent.
"""

LATENT_KEY = "latent"
"""int64 [N, K]: the chosen tokens."""
LATENT_LOGITS_KEY = "latent_logits"
"""float32 [N, K, V]: raw logits of each token, given the tokens before it."""
LATENT_LOGPROB_KEY = "latent_logprob"
"""float32 [N, K]: log-probability of each chosen token, after temperature and top-p."""

LATENT_MU_KEY = "latent_mu"
"""float32 [N, Z]: mean of the VAE's prior."""
LATENT_LOGVAR_KEY = "latent_logvar"
"""float32 [N, Z]: log-variance of the VAE's prior."""
VAE_NOISE_KEY = "vae_noise"
"""float32 [N, Z]: the standard normal draw behind a sample."""
VAE_LATENT_KEY = "vae_latent"
"""float32 [N, Z]: the sample that the decoder gets."""

PRIVILEGED_LATENT_KEY = "privileged_latent"
"""float32 [N, Z]: a sample of the VAE's posterior."""
PRIVILEGED_LATENT_MU_KEY = "privileged_latent_mu"
"""float32 [N, Z]: mean of the posterior."""
PRIVILEGED_LATENT_LOGVAR_KEY = "privileged_latent_logvar"
"""float32 [N, Z]: log-variance of the posterior."""

TARGET_LATENT_KEY = "target_latent"
"""int64 [N, K]: a teacher's tokens."""
TARGET_LATENT_LOGITS_KEY = "target_latent_logits"
"""float32 [N, K, V]: a teacher's raw logits, given its own earlier tokens."""
TARGET_LATENT_MU_KEY = "target_latent_mu"
"""float32 [N, Z]: mean of a teacher's latent."""
TARGET_LATENT_LOGVAR_KEY = "target_latent_logvar"
"""float32 [N, Z]: log-variance of a teacher's latent."""
